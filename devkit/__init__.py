"""Development and test tools for streamflow. They are not part of the installed package."""
