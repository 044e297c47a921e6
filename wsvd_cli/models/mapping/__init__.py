"""New cells beside a reference's, for any model: their batch's shift, their novelty and their labels."""
