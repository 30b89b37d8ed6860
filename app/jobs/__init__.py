"""Training jobs, and the other work that runs in child processes.

`queue` accepts a job, `store` and `folders` keep it on disk, and `runner` starts `train_process`
for it. `file_tasks` previews or imports an upload while its request waits.
"""
