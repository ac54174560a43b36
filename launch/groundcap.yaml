# The parameters that are most often changed, at their defaults. docs/robot.md lists them all.
/**/groundcap:
  ros__parameters:
    model: ""               # a model directory; empty for the built-in starter
    threads: 0              # 0 for one per core
    cloud_mode: replace     # or accumulate, for raw sensor frames
    target_frame: map       # z up
    robot_frame: base_link  # x forward
    robot_radius: 0.25      # minimum distance from a goal to any obstacle, in metres
    robot_height: 1.2
    wake_words: [robot, groundcap]
