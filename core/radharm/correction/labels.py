"""Moved to `radharm.labels`."""

from radharm.errors import listed as listed
from radharm.labels import SEPARATOR as SEPARATOR
from radharm.labels import cell_in_status as cell_in_status
from radharm.labels import exact_key as exact_key
from radharm.labels import label_key as label_key
from radharm.labels import label_keys as label_keys
from radharm.labels import label_positions as label_positions
from radharm.labels import label_text as label_text
from radharm.labels import label_texts as label_texts
from radharm.labels import maker as maker
from radharm.labels import quantity_text as quantity_text
from radharm.labels import quantity_texts as quantity_texts
from radharm.labels import unify_labels as unify_labels
