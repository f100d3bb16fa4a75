"""The gate, which is a pure function of records, and the baseline that it compares with."""
