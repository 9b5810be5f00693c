"""A formula in; code out. Nothing here sees data. `pipeline` calls the stages in order."""
