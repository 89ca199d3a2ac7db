"""Review a job's answers: correct them, estimate their accuracy, and relabel the job from them.

A correction is stored beside the answer that it corrects, and no step here changes or drops a
correction. A row teaches the job only once the user has reviewed all its fields. Rows of the random
sample never teach, since they could then no longer show how well the job does.
"""
