"""Reading and writing the files of Arm's tools: graphs, tensors and test folders."""
