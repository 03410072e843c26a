"""The structural model of a series: its terms, its noise, their posterior, and the search among them."""
