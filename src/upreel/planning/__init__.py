"""From a source and options to a frozen plan: the output, the filters, the engine and the parallel layout."""
