"""The ways in which models call tools: a description of each, one grammar and one parser."""
