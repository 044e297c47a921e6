"""Several samples as one data set, and tables that describe samples or cells."""
