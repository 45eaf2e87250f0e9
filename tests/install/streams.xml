<?xml version="1.0" encoding="UTF-8"?>
<!-- Names Kafka Streams, at the version of pom.xml. Nothing is built from this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>pipit</groupId>
    <artifactId>kafka</artifactId>
    <version>0</version>
    <relativePath>pom.xml</relativePath>
  </parent>
  <artifactId>streams</artifactId>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${kafka.version}</version>
    </dependency>
  </dependencies>
</project>
