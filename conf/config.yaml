defaults:
  - _self_
  - problem: studies
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

device: auto  # auto, cpu, cuda or cuda:N
seed: 0
out: out      # the output folder; a multirun makes 0/, 1/, ... inside it

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
  help:
    app_name: torchbayes
    template: |
      torchbayes: Bayesian model selection with nothing to tune.

      On your own file:
        problem=fit            the best model of a table, how good it is, and why
        problem=compare        which columns matter, or which of your models the data favour
        problem=classify       naive Bayes on a table
        problem=segment        changepoints in a series, a recording or a folder of them
        problem=forecast       what comes next in a series
        problem=effect         whether an action on a date worked
        problem=monitor        what is new in a series that grows
        problem=boost          boosted RBFs, stumps or trees, for classes or a number
        problem=regress        a number from a table, with error bars and each column's effect
        problem=predict        a saved model on a new file

      Studies, on bundled data or on data.path:
        problem=studies        all seven (the default)
        problem=nursery        ML, MAP and the posterior predictive; repeated columns
        problem=spam           choosing words by their Bayes factors
        problem=bic            exact evidence, Laplace and BIC as the data grows
        problem=single_change  BIC against the position of one change
        problem=speakers       speaker changes by a sliding window
        problem=margins        whether boosting overfits, and why
        problem=motorcycle     basis regression, regularised by the evidence

      Examples (in a checkout, "python run.py" is the same program):
        torchbayes
        torchbayes problem=motorcycle device=cuda
        torchbayes problem=fit data.path=customers.csv data.target=churned
        torchbayes problem=compare data.bundled=birthwt data.target=low data.ignore=[bwt]
        torchbayes problem=classify data.path=admissions.csv data.target=decision
        torchbayes problem=segment data.path=meeting.wav
        torchbayes problem=boost data.path=points.csv model.learner=stump model.loss=exponential
        torchbayes problem=regress data.path=crash.csv data.target=accel out=crash
        torchbayes problem=predict model_path=crash/model.safetensors data.path=new.xlsx
        torchbayes -m problem=boost data.path=points.csv model.rounds=10,100,1000
        torchrun --nproc-per-node 4 -m torchbayes problem=classify data.path=shards/

      Every problem takes device=auto|cpu|cuda[:N], seed=N and out=DIR.
      To list one problem's settings: torchbayes problem=boost --cfg job
