# A collision-free pose on the floor, facing an object.

geometry_msgs/Point position
float64 yaw  # radians about z
