import grimp


def test_no_more_than_three_modules_import_each_other_in_a_ring():
    graph = grimp.build_graph("typedpipes", cache_dir=None)
    above = {module: graph.find_upstream_modules(module) for module in graph.modules}
    rings = {
        frozenset({module, *(other for other in others if module in above[other])})
        for module, others in above.items()
    }
    assert [sorted(ring) for ring in rings if len(ring) > 3] == []
