"""One reader for each library. `gpuroi.io.slide.open_slide` picks among them."""
