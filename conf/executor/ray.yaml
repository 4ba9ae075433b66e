name: ray
address: null # A cluster to join, such as auto or ray://head:10001. null: start Ray on this machine's loopback.
workers: 2
cpus: null # For each worker. null: an equal share of this machine, or 1 on a cluster.
gpus: null # For each worker. null: 1 if a model is local and Ray has any, and then no more workers than GPUs.
send_burned_in: false # Allow sending to other machines a DICOM file whose BurnedInAnnotation is YES.
