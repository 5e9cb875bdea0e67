"""Which rows belong to the same patient, case or lesion: id columns, their values and their links."""
