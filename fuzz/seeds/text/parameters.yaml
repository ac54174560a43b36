/**:
  ros__parameters:
    robot_radius: 0.3
    wake_words: [rosie]
ns:
  groundcap:
    ros__parameters: {cloud_mode: accumulate}
