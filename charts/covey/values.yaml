image:
  # `make image` builds this. Load it on the nodes, or push it and name it here.
  repository: localhost/covey
  # Empty for the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The user and group of all pods. On OpenShift it is left to the cluster.
userId: 65532
# More variables for the control plane and the nodelets, such as [{name: HTTPS_PROXY, value: "http://proxy:3128"}].
extraEnv: []

controlPlane:
  # More than one needs blobs.s3.url, or blobs.accessMode: ReadWriteMany.
  replicas: 1
  # Hosts that formulas and code may be downloaded from, as HOST, HOST:PORT or *.DOMAIN.
  allowHosts: []
  # Registries that images may be pulled from, in the same form, such as docker.io.
  allowRegistries: []
  # Functions that no WebAssembly program may import, such as path_symlink.
  forbidImports: []
  # How long a blob that no job needs is kept.
  keepBlobs: 10m
  # The most that one job's proof may take while it is made, such as 50Gi. Empty for what it leaves free, or 100Gi on S3.
  proofQuota: ""
  # It reads up to four formulas at once, with up to 4Gi each, so a memory limit also limits formulas.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

hub:
  # Where desktops dial, as HOST:PORT. Empty for the addresses of the control plane's nodes, with the node port.
  advertise: []
  service:
    # With LoadBalancer or ClusterIP, set hub.advertise too.
    type: NodePort
    port: 7447
    nodePort: 30447
    annotations: {}

blobs:
  size: 20Gi
  # Empty for the cluster's default.
  storageClass: ""
  accessMode: ReadWriteOnce
  # A claim of your own, in place of the chart's. Give its accessMode above.
  existingClaim: ""
  s3:
    # s3://BUCKET/PREFIX, in place of a volume.
    url: ""
    # Empty for AWS.
    endpoint: ""
    region: us-east-1
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Empty for the pod's or the node's own identity.
    secret: ""

etcd:
  # 1 or 3. It cannot be changed later.
  members: 1
  # etcd's quota is a quarter of it, and at most 8Gi.
  size: 8Gi
  storageClass: ""
  # Empty for Covey's image, which has etcd too. With another, a member that lost its volume does not rejoin by itself.
  image: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  external:
    # The https addresses of your own etcd, in place of the chart's.
    endpoints: []
    # A Secret with its ca.crt, and a client's tls.crt and tls.key.
    secret: ""

# A nodelet on each chosen node of the cluster.
nodelets:
  enabled: false
  # 0 for one for each core.
  threads: 0
  # Empty for Covey's image, in which commands have only BusyBox.
  image: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

serviceAccount:
  annotations: {}

monitoring:
  # json or text.
  logFormat: json
  # A ConfigMap that Grafana's sidecar finds.
  grafanaDashboard: true
  # A PodMonitor, for the Prometheus Operator. The pods also have the prometheus.io annotations.
  podMonitor: false
