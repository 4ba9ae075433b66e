defaults:
  - common
  - _self_

host: 127.0.0.1 # Any address but loopback needs a password, in the variable MCCOT_PASSWORD.
port: 7860 # 0 takes a free one.
cache: false # true keeps the replies about people's scans on disk.
threshold: null # Say "unsure" below this confidence. Or a run, whose surest half sets it.
