# An arm for `lidarkd ablate`: teachers that meet F_v only through attention, as in the paper.
fusion: {shortcut: false}
