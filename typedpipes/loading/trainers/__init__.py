"""What Lightning, the Hugging Face `Trainer` and Accelerate need of a loader.

None of them is imported. They tell a loader neither how far training has got nor that it resumes,
so the loader finds its trainer on the call stack, once an epoch, and looks.
"""
