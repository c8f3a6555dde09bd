"""Drawing: charts, coloured depth, saliency maps, overlays for videos, and HTML reports."""
