# devd on each Hygon node. It needs Hygon's device plugin, and the Secret devd-keys.
# Set the image, the number of cards on a node, and the group that owns their device files.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devd-hygon
  labels: &labels
    app.kubernetes.io/name: devd
    app.kubernetes.io/instance: devd-hygon
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector:
        hygon.com/hcu: "true"
      tolerations:
        - key: hygon.com/hcu
          operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # devd drains for up to 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 7717
        runAsGroup: 7717
        fsGroup: 7717
        supplementalGroups: [39] # video, on Rocky Linux and openEuler
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: own-state # the kubelet makes a hostPath for root, and applies no fsGroup to it
          image: &image devd-hygon:0.1.0 # from containers/hygon.Containerfile
          command: [install, --directory, --mode=700, --owner=7717, --group=7717, /var/lib/devd]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN, FOWNER]
          volumeMounts:
            - {name: state, mountPath: /var/lib/devd}
      containers:
        - name: devd
          image: *image
          args:
            - --listen=*:7717
            - --metrics=0.0.0.0:9717
            - --key=/etc/devd/node.key
            - --clients=/etc/devd/clients
            - --store-size=50GiB
            - --log-format=json
          ports:
            - name: devd
              containerPort: 7717
            - name: metrics
              containerPort: 9717
          resources:
            requests:
              cpu: "4"
              memory: 32Gi
            limits: # none for memory: at such a limit, the front and all the workers are killed together
              hygon.com/hcu: 8 # hygon.com/dcu with an older plugin
          startupProbe: # a vendor's runtime may take minutes to load
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe: # the front alone, as it replaces failed workers itself
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: keys, mountPath: /etc/devd, readOnly: true}
            - {name: state, mountPath: /var/lib/devd}
            - {name: tmp, mountPath: /tmp}
            - {name: driver, mountPath: /opt/hyhal, readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: devd-keys
            defaultMode: 288 # 0440
        - name: state # on the node, so that kept modules outlast the pod
          hostPath: {path: /var/lib/devd-hygon, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        - name: driver
          hostPath: {path: /opt/hyhal, type: Directory}
