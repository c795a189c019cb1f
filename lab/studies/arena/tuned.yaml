# Written by `waflnet reproduce arena --part tuning`.
draws: 8
peers:
  ios: [{"kind": "ios", "f": "auto"}]
  clipped-gossip: [{"kind": "clipped-gossip", "f": "auto", "tau": "farthest"}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  krum: [{"kind": "nnm", "f": "auto"}, {"kind": "multi-krum", "f": "auto"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
  balance: [{"kind": "balance", "gamma": 2, "kappa": 2}]
  ubar: [{"kind": "ubar"}, {"kind": "self-weighted"}]
server:
  geometric-median: [{"kind": "nnm", "f": "auto"}, {"kind": "geometric-median"}]
  dnc: [{"kind": "dnc", "f": "auto", "coordinates": 1000, "repeats": 2}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
  signguard: [{"kind": "signguard", "high": 1.5}]
  krum: [{"kind": "multi-krum", "f": "auto"}]
  bulyan: [{"kind": "nnm", "f": "auto"}, {"kind": "bulyan", "f": "auto"}]
  fltrust: [{"kind": "fltrust", "epochs": 3}]
  flame: [{"kind": "flame", "noise": 0}]
  centered-clipping: [{"kind": "centered-clipping", "tau": "median"}]
  fldetector: [{"kind": "fldetector", "window": 3, "start": 5}]
