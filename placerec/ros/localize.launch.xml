<!-- The tracker in the place of Nav2's AMCL. `placerec` must be on the PATH. -->
<launch>
  <arg name="map" description="A map written by `placerec map`."/>
  <arg name="grid" default="" description="The map's grid from `placerec export`, to serve to Nav2."/>
  <arg name="points" default="points" description="The topic of the scans."/>
  <arg name="odometry" default="tf" description="Where the odometry comes from: tf, topic or none."/>
  <arg name="odom" default="odom" description="The topic of the odometry, with odometry:=topic."/>
  <arg name="base_frame_id" default="base_link" description="The robot's frame."/>
  <arg name="params_file" default="" description="A YAML file of parameters, which outranks these arguments."/>
  <arg name="use_sim_time" default="false" description="Whether to follow /clock."/>
  <arg name="rviz" default="false" description="Whether to open RViz."/>

  <let name="has_grid" value="$(not-equals '$(var grid)' '')"/>
  <let name="has_params" value="$(not-equals '$(var params_file)' '')"/>
  <set_parameter name="use_sim_time" value="$(var use_sim_time)"/>

  <group>
    <set_parameter name="odometry" value="$(var odometry)"/>
    <set_parameter name="base_frame_id" value="$(var base_frame_id)"/>
    <set_parameter name="two_d_mode" value="$(var has_grid)"/>
    <set_parameters_from_file filename="$(var params_file)" if="$(var has_params)"/>
    <node exec="placerec" args="ros $(var map)" name="placerec" output="screen">
      <remap from="points" to="$(var points)"/>
      <remap from="odom" to="$(var odom)"/>
    </node>
  </group>

  <group if="$(var has_grid)">
    <node pkg="nav2_map_server" exec="map_server" name="map_server" output="screen">
      <param name="yaml_filename" value="$(var grid)"/>
    </node>
    <node pkg="nav2_lifecycle_manager" exec="lifecycle_manager" name="lifecycle_manager_map" output="screen">
      <param name="autostart" value="true"/>
      <param name="node_names" value="[map_server]"/>
    </node>
  </group>

  <node pkg="rviz2" exec="rviz2" args="-d $(dirname)/localize.rviz" if="$(var rviz)">
    <remap from="points" to="$(var points)"/>
  </node>
</launch>
