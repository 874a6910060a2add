"""Reading and writing files: bundled data, documents, tables and outputs."""
