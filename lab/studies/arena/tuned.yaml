# Written by `waflnet reproduce arena --part tuning`.
draws: 23
peers:
  ios: [{"kind": "ios", "f": "auto"}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  krum: [{"kind": "nnm", "f": "auto"}, {"kind": "multi-krum", "f": "auto"}]
  clipped-gossip: [{"kind": "clipped-gossip", "f": "auto", "tau": "farthest"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
  ubar: [{"kind": "ubar", "rho": 1}]
  balance: [{"kind": "balance", "gamma": 2, "kappa": 2}]
server:
  dnc: [{"kind": "dnc", "f": "auto"}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  geometric-median: [{"kind": "nnm", "f": "auto"}, {"kind": "geometric-median"}]
  bulyan: [{"kind": "nnm", "f": "auto"}, {"kind": "bulyan", "f": "auto"}]
  krum: [{"kind": "nnm", "f": "auto"}, {"kind": "multi-krum", "f": "auto"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
  fltrust: [{"kind": "fltrust", "epochs": 3}]
  signguard: [{"kind": "signguard", "high": 1.5}]
  flame: [{"kind": "flame", "noise": 0}]
  centered-clipping: [{"kind": "centered-clipping", "tau": "median"}]
  fldetector: [{"kind": "fldetector", "window": 3, "start": 5}]
