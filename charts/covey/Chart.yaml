apiVersion: v2
name: covey
description: Turns machines that come and go into one parallel computer
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
