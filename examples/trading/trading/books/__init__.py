"""Makes bars of Databento's order-book files. `reader.read_books` is the way in."""
