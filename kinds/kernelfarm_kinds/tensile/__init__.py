"""The file formats of Tensile: benchmark configs, which we read, and library logic, which we write."""
