from bones.cli.config.overrides import plain_errors as plain_errors
