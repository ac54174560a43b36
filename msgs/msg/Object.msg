# An object of the map, in an upright box. The frame is that of the enclosing message's header.

uint32 id                   # stable across map updates
string label                # its class, such as "chair"
float32 score               # probability that the command refers to it or, without a command, objectness
geometry_msgs/Point center  # metres
geometry_msgs/Vector3 size  # full extents in metres
float64 yaw                 # radians about z
string description
