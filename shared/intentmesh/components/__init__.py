"""The stateful parts of a mesh. Each keeps its state in the store, and none knows `Mesh`."""
