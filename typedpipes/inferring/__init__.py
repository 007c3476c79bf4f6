"""Reading data files of unknown type, to infer one."""
