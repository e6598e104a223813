"""One offline page of pictures, drawn with Plotly."""
