"""The pages that open offline: their HTML, CSS and JavaScript, and the data that goes into them."""
