"""What a run says about its labels: their resolution, and the report. Needs no torch."""
