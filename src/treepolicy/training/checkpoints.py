from treepolicy.checkpoints import CheckpointFile as CheckpointFile
