<?xml version="1.0" encoding="UTF-8"?>
<!-- Names Kafka Connect, its file connectors and MirrorMaker 2. Nothing is built from this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pipit</groupId>
  <artifactId>connect</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <!-- The newest at which both connectors could be fetched. They do not run on the jars of 4.4, so they bring their own. -->
    <kafka.version>4.3.1</kafka.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-file</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-mirror</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <!-- The logging back end of Kafka's own distribution. -->
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
