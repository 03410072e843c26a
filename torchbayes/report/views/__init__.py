"""The sentences, tables and figures of each kind of answer."""
