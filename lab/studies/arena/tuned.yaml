# Written by `waflnet reproduce arena --part tuning`.
draws: 13
peers:
  clipped-gossip: [{"kind": "clipped-gossip", "f": "auto", "tau": "farthest"}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  ios: [{"kind": "ios", "f": "auto"}]
  ubar: [{"kind": "ubar", "rho": 1}]
  balance: [{"kind": "balance", "gamma": 2, "kappa": 2}]
  krum: [{"kind": "nnm", "f": "auto"}, {"kind": "multi-krum", "f": "auto"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
server:
  fltrust: [{"kind": "fltrust", "epochs": 3}]
  dnc: [{"kind": "dnc", "f": "auto"}]
  trimmed-mean: [{"kind": "nnm", "f": "auto"}, {"kind": "trimmed-mean", "f": "auto"}]
  geometric-median: [{"kind": "nnm", "f": "auto"}, {"kind": "geometric-median"}]
  median: [{"kind": "nnm", "f": "auto"}, {"kind": "median"}]
  bulyan: [{"kind": "nnm", "f": "auto"}, {"kind": "bulyan", "f": "auto"}]
  krum: [{"kind": "nnm", "f": "auto"}, {"kind": "multi-krum", "f": "auto"}]
  signguard: [{"kind": "signguard", "high": 1.5}]
  flame: [{"kind": "flame"}]
  centered-clipping: [{"kind": "centered-clipping", "tau": 100}]
  fldetector: [{"kind": "fldetector", "window": 3, "start": 5}]
