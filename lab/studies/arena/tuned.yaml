# The authors' variants. `waflnet reproduce arena --part tuning` writes the file that takes this one's place.
draws: 0
peers:
  median: [{"kind": "median"}]
  trimmed-mean: [{"kind": "trimmed-mean", "f": "auto"}]
  krum: [{"kind": "krum", "f": "auto"}]
  ios: [{"kind": "ios", "f": "auto"}]
  clipped-gossip: [{"kind": "clipped-gossip", "f": "auto"}]
  balance: [{"kind": "balance"}, {"kind": "self-weighted"}]
  ubar: [{"kind": "ubar"}, {"kind": "self-weighted"}]
server:
  median: [{"kind": "median"}]
  trimmed-mean: [{"kind": "trimmed-mean", "f": "auto"}]
  krum: [{"kind": "krum", "f": "auto"}]
  bulyan: [{"kind": "bulyan", "f": "auto"}]
  geometric-median: [{"kind": "geometric-median"}]
  centered-clipping: [{"kind": "centered-clipping", "tau": 100}]
  fltrust: [{"kind": "fltrust", "epochs": 1}]
  flame: [{"kind": "flame"}]
  dnc: [{"kind": "dnc", "f": "auto"}]
  signguard: [{"kind": "signguard"}]
  fldetector: [{"kind": "fldetector", "start": 12}]
