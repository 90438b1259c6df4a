correctors:
  - {use: combat, batch: site, covariates: [age, sex], knots: {age: [25, 50, 75]}}
  - {use: lrm, predictors: [acq_exposure_mas]}
