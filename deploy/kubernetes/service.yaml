# The name `devd` resolves to every ready pod, and a client takes one of them. A session has to
# reconnect to the pod that it opened, so there is no cluster IP to spread connections.
apiVersion: v1
kind: Service
metadata:
  name: devd
  labels:
    app.kubernetes.io/name: devd
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: devd
  ports:
    - name: devd
      port: 7717
    - name: metrics
      port: 9717
