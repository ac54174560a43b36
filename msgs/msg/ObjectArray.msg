# Every object of the map.

std_msgs/Header header  # the frame and stamp of the map
Object[] objects
