# A CT cohort with several kernels, with or without pairs. Each scan is filtered to the smoothest kernel.
#   radharm run cohort/ -c kernel-match.yaml -o results
correctors:
  - {use: kernel_match, batch: [acq_kernel]}
evaluate: {batch: [acq_kernel], subject: patient_id}
