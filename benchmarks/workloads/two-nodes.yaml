# The shortest run. It is timed from the command's start to its end, with the report.
topology: {kind: line, nodes: 2}
rounds: 1
