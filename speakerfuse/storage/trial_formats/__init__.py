"""The file formats of trial lists, keys and scores. `storage.trial_lists` selects among them."""
