"""From the fitted counts to the embedding: each cell's posterior expression, under a mixture of states.

`profiles.py` measures each cell, `alignment.py` removes what batches add, `states.py` removes the noise,
and `embedder.py` joins the three and sets the distance. `markers.py` then sets apart any small states that
only their own genes show.
"""
