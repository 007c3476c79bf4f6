"""The base classes that users subclass, and their decorators."""
