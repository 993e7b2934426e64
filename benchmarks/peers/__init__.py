"""The same work in other libraries. These modules run where fedjax_cvd may not be installed."""
