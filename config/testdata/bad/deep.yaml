listen: [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[
# error: router.yaml:1: nested more than 32 levels deep
