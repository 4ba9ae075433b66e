defaults:
  - load
  - _self_

out: null # A .json or .html file to write.
threshold: null # Say "unsure" below this confidence. Or a run, whose surest half sets it.
